// Prints CPython's layout as its headers give it, in the form of `Layout`'s Debug output.
#define Py_BUILD_CORE 1
#include <Python.h>
#include <frameobject.h>
#include <internal/pycore_interp.h>
#include <internal/pycore_runtime.h>
#include <opcode.h>
#include <stddef.h>
#if PY_MINOR_VERSION >= 11
#include <internal/pycore_frame.h>
#endif
#if PY_MINOR_VERSION >= 14
#include <internal/pycore_interpframe_structs.h>
#endif

#define NUMBER(name, value) printf(#name ": %d,\n", (int)(value))
#define FIELD(name, type, field) NUMBER(name, offsetof(type, field))
#define SOME(name, type, field) printf(#name ": Some(%d),\n", (int)offsetof(type, field))
#define NONE(name) puts(#name ": None,")

int main(void) {
    puts("Layout {");
    NUMBER(minor, PY_MINOR_VERSION);
#if PY_MINOR_VERSION >= 13
    puts("lists: Described(Lists {");
    FIELD(interpreters_head, _PyRuntimeState, debug_offsets.runtime_state.interpreters_head);
    FIELD(interpreter_next, _PyRuntimeState, debug_offsets.interpreter_state.next);
    FIELD(threads_head, _PyRuntimeState, debug_offsets.interpreter_state.threads_head);
#else
    puts("lists: Fixed(Lists {");
    FIELD(interpreters_head, _PyRuntimeState, interpreters.head);
    FIELD(interpreter_next, PyInterpreterState, next);
#if PY_MINOR_VERSION == 10
    FIELD(threads_head, PyInterpreterState, tstate_head);
#else
    FIELD(threads_head, PyInterpreterState, threads.head);
#endif
#endif
    puts("}),");

    FIELD(thread_next, PyThreadState, next);
    FIELD(thread_id, PyThreadState, thread_id);
#if PY_MINOR_VERSION == 10
    FIELD(thread_frame, PyThreadState, frame);
    NONE(cframe_current_frame);
#elif PY_MINOR_VERSION <= 12
    FIELD(thread_frame, PyThreadState, cframe);
    SOME(cframe_current_frame, _PyCFrame, current_frame);
#else
    FIELD(thread_frame, PyThreadState, current_frame);
    NONE(cframe_current_frame);
#endif

#if PY_MINOR_VERSION == 10
    FIELD(frame_previous, PyFrameObject, f_back);
    FIELD(frame_code, PyFrameObject, f_code);
    FIELD(frame_instruction, PyFrameObject, f_lasti);
    FIELD(frame_globals, PyFrameObject, f_globals);
    FIELD(frame_locals, PyFrameObject, f_locals);
    FIELD(frame_localsplus, PyFrameObject, f_localsplus);
    NONE(frame_owner);
#else
    FIELD(frame_previous, _PyInterpreterFrame, previous);
#if PY_MINOR_VERSION <= 12
    FIELD(frame_code, _PyInterpreterFrame, f_code);
    FIELD(frame_instruction, _PyInterpreterFrame, prev_instr);
#else
    FIELD(frame_code, _PyInterpreterFrame, f_executable);
    FIELD(frame_instruction, _PyInterpreterFrame, instr_ptr);
#endif
    FIELD(frame_globals, _PyInterpreterFrame, f_globals);
    FIELD(frame_locals, _PyInterpreterFrame, f_locals);
    FIELD(frame_localsplus, _PyInterpreterFrame, localsplus);
    SOME(frame_owner, _PyInterpreterFrame, owner);
#endif

    FIELD(code_filename, PyCodeObject, co_filename);
    FIELD(code_consts, PyCodeObject, co_consts);
    FIELD(code_firstlineno, PyCodeObject, co_firstlineno);
    FIELD(code_linetable, PyCodeObject, co_linetable);
#if PY_MINOR_VERSION == 10
    FIELD(code_name, PyCodeObject, co_name);
    FIELD(code_local_names, PyCodeObject, co_varnames);
    FIELD(code_bytecode, PyCodeObject, co_code);
    NONE(code_firsttraceable);
    printf("code_cell_names: Some([%d, %d]),\n", (int)offsetof(PyCodeObject, co_cellvars),
           (int)offsetof(PyCodeObject, co_freevars));
#else
    FIELD(code_name, PyCodeObject, co_qualname);
    FIELD(code_local_names, PyCodeObject, co_localsplusnames);
    FIELD(code_bytecode, PyCodeObject, co_code_adaptive);
    SOME(code_firsttraceable, PyCodeObject, _co_firsttraceable);
    NONE(code_cell_names);
#endif

    FIELD(tuple_items, PyTupleObject, ob_item);
    NUMBER(ascii_data, sizeof(PyASCIIObject));
    NUMBER(compact_data, sizeof(PyCompactUnicodeObject));
    NUMBER(for_iter, FOR_ITER);
    puts("}");
}

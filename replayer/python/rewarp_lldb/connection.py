"""Makes the two targets, and tells LLDB of the code that a running program loads."""

from __future__ import annotations

from typing import TYPE_CHECKING

import lldb
from rewarp_monitor import Refused

from .command_files import quote

if TYPE_CHECKING:
    from .session import Session

TARGET_SETTINGS = {
    # A cache line would reach past the end of a device buffer, and outlast a change made through the other target.
    "cpu": ("target.process.disable-memory-cache true",),
    # Stand-in instructions do not show where the real ones branch.
    "gpu": ("target.process.disable-memory-cache true", "target.use-fast-stepping false"),
}


def connect(session: Session, side: str, triple: str, file: str | None, socket: str) -> None:
    error = lldb.SBError()
    # LLDB takes any triple for the platform that is selected. The host's would look at a process of
    # this machine that has the recorded id.
    session.debugger.SetSelectedPlatform(lldb.SBPlatform.GetHostPlatform())
    platform = "remote-linux" if side == "cpu" and not session.is_live else "host"
    target = session.debugger.CreateTarget(file or "", triple, platform, False, error)
    if not target.IsValid():
        raise Refused(f"LLDB cannot make the {side} target: {error}")
    target.SetLabel(side)
    session.targets[side] = target
    attach(session, target, socket)
    # LLDB adds the dynamic linker once as the interpreter and once as a library.
    modules = list(target.module_iter())
    for module in (it for at, it in enumerate(modules) if it in modules[:at]):
        header = module.GetObjectFileHeaderAddress()
        bias = header.GetLoadAddress(target) - header.GetFileAddress()
        target.RemoveModule(module)
        target.SetModuleLoadAddress(module, bias)



def attach(session: Session, target: lldb.SBTarget, socket: str) -> None:
    session.debugger.SetSelectedTarget(target)
    # SBTarget.ConnectRemote leaves its first stop to the event thread, which races with the next resume.
    session.native(f"process connect -p gdb-remote {quote('unix-connect://' + socket)}")
    for setting in TARGET_SETTINGS[session.side()]:
        session.native(f"settings set {setting}")



def take_in_new_code(session: Session) -> None:
    load_executable(session)
    learn_registers(session)
    session.mirror.update()
    session.decided = session.monitor.update_conditions(session.mirror.device_conditions())



def load_executable(session: Session) -> None:
    """After an `exec`, LLDB finds the new program's libraries but not the program."""
    target = session.targets["cpu"]
    described = session.monitor.ask("targets")["cpu"]
    if not target.FindModule(lldb.SBFileSpec(described["file"], False)).IsValid():
        target.SetModuleLoadAddress(target.AddModule(described["file"], None, None), described["bias"])



def learn_registers(session: Session) -> None:
    """LLDB asks for the list of registers only when it connects, and new device code has new ones."""
    target = session.targets["gpu"]
    described = session.monitor.ask("targets")["gpu"]
    # Its watchpoints would not survive.
    if session.registers < described["registers"] and not target.GetNumWatchpoints():
        session.registers = described["registers"]
        selected = session.debugger.GetSelectedTarget()
        target.GetProcess().GetBroadcaster().RemoveListener(session.debugger.GetListener())
        target.GetProcess().Detach()
        attach(session, target, described["socket"])
        session.debugger.SetSelectedTarget(selected)


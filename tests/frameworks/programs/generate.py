"""Has a pretrained model go on with a text, on the device and on the CPU."""

import sys

from transformers import AutoModelForCausalLM, AutoTokenizer

tokenizer = AutoTokenizer.from_pretrained(sys.argv[1])
model = AutoModelForCausalLM.from_pretrained(sys.argv[1])
prompt = tokenizer("The debugger ran the program", return_tensors="pt")
options = {"max_new_tokens": 4, "do_sample": False, "pad_token_id": tokenizer.eos_token_id}

expected = model.generate(**prompt, **options)[0].tolist()
found = model.cuda().generate(**prompt.to("cuda"), **options)[0].tolist()
print(tokenizer.decode(found))
assert found == expected
print("ok")

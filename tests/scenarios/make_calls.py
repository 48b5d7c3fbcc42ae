"""A user's program: `python make_calls.py CALLS RESULTS` makes the calls of `load` that one JSON file lists.

It writes another with what each library says of itself, or with the error that the call raised.
"""

import ctypes
import json
import os
import sys
from unittest import mock


def read_facts(library):
    """The `name=value` lines that a library made from `same_meaning.probe` returns."""
    opened, facts = ctypes.CDLL(library), {}
    for name, prefix in (("facts", ""), ("cuda_facts", "cuda ")):
        try:
            function = opened[name]
        except (AttributeError, UnicodeDecodeError):  # ctypes raises the second if the library's path is not UTF-8
            continue
        function.restype = ctypes.c_char_p
        facts.update((prefix + line).split("=", 1) for line in os.fsdecode(function()).splitlines())
    return facts


def make_call(call):
    from torch.utils import cpp_extension

    try:
        with mock.patch.dict(os.environ, call["variables"]):
            loaded = getattr(cpp_extension, call["function"])(**call["arguments"])
    except Exception as error:
        return {"error": f"{type(error).__name__}: {error}"}
    if isinstance(loaded, str):
        return {"library": loaded, **read_facts(loaded)}
    return {"library": loaded.__file__, **read_facts(loaded.__file__)}


def make_call_in_child(call):
    """torch numbers the calls of one name within a process, so a call that stands for another job needs its own."""
    reading, writing = os.pipe()
    if (child := os.fork()) == 0:
        with open(writing, "w") as pipe:
            json.dump(make_call(call), pipe)
        os._exit(0)
    os.close(writing)
    with open(reading) as pipe:
        answer = pipe.read()
    _, status = os.waitpid(child, 0)
    return json.loads(answer) if answer else {"error": f"the process ended with the wait status {status}"}


def main(calls_file, results_file):
    import torch.utils.cpp_extension  # noqa: F401 (once, for all children)

    with open(calls_file) as file:
        calls = json.load(file)
    results = {label: (make_call_in_child if call["own_process"] else make_call)(call) for label, call in calls.items()}
    with open(results_file, "w") as file:
        json.dump(results, file)


if __name__ == "__main__":
    main(*sys.argv[1:])

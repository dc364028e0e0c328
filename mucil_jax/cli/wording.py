"""Words the library's messages for a terminal, where settings and arguments are flags, and calls are commands."""

from collections.abc import Container

from mucil_jax.errors import Argument, Call, Fix, Setting, Wording

_OTHER_FLAGS = {"keep_records": "--records"}  # Any other flag has its argument's name.
_OTHER_COMMANDS = {"Learner.classes": "info --concepts"}  # Any other command has its call's name.
_FOR_INPUTS = ("layout", "concepts_layout")  # Some commands read such inputs, but lack the flag.


class TerminalWording(Wording):
    """Writes flags and commands. `arguments` are those that the present command takes, by their names in Python."""

    def __init__(self, arguments: Container[str] = _FOR_INPUTS) -> None:
        self._arguments = arguments

    def fix(self, fix: Fix) -> str:
        lacking = [Argument(name) for name in _FOR_INPUTS if name not in self._arguments]
        return "" if any(name in lacking for name in fix.names) else super().fix(fix)

    def setting(self, setting: Setting) -> str:
        if "about" in self._arguments and setting == Setting("options.about"):
            return "--about"
        return f"--config.{setting.assignment()}"

    def argument(self, argument: Argument) -> str:
        return _OTHER_FLAGS.get(argument.name, "--" + argument.name.replace("_", "-"))

    def call(self, call: Call) -> str:
        command = f"mucil {_OTHER_COMMANDS.get(call.name, call.name)}"
        return f"{command} {self.argument(Argument(call.argument))}" if call.argument else command

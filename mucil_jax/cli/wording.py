"""Words the library's messages for a terminal, where settings and arguments are flags, and calls are commands."""

from mucil_jax.errors import Argument, Call, Setting, Wording

_OTHER_FLAGS = {"keep_records": "--records"}  # Any other flag has its argument's name.
_OTHER_COMMANDS = {"Learner.classes": "info --concepts"}  # Any other command has its call's name.


class TerminalWording(Wording):
    """Writes flags and commands. `takes_about` says whether the command has `--about`, which a benchmark lacks."""

    def __init__(self, takes_about: bool = False) -> None:
        self._takes_about = takes_about

    def setting(self, setting: Setting) -> str:
        if self._takes_about and setting == Setting("options.about"):
            return "--about"
        return f"--config.{setting.assignment()}"

    def argument(self, argument: Argument) -> str:
        return _OTHER_FLAGS.get(argument.name, "--" + argument.name.replace("_", "-"))

    def call(self, call: Call) -> str:
        command = f"mucil {_OTHER_COMMANDS.get(call.name, call.name)}"
        return f"{command} {self.argument(Argument(call.argument))}" if call.argument else command

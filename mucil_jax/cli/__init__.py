"""The command line: parse flags, call one function, print. Heavy imports wait until a command needs them."""

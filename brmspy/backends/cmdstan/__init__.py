"""The CmdStan engine: find it, compile with it, cache the executable, and run it."""

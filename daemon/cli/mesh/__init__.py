"""The commands that work on several clusters at once: `join`, `leave` and `rotate`."""

"""The programs that are counted and timed, with their data and right results."""

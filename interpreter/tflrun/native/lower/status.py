"""The words through which a program's calls steer its run."""

# Of int64: why the run stops, the call that comes next, and the work that is not yet charged.
STOP, NEXT, WORK = range(3)
STATUS_BYTES = 24

# Why it stops, unless 0. A kernel that finds a bad value sets the first byte.
FAULT = 1
HALT = 2  # at a call whose variable does not exist
PAUSE = 3  # so that Python can charge the work, and notice an interrupt
DONE = 4

"""The byte offsets of the structures that Python and the native queue share. Fields are int64.

Fields that different threads write lie in different cache lines.
"""

CACHE_LINE = 128  # on Apple's processors; x86 often fetches its lines in such pairs
RING = 4096  # commands that a stream can hold
FOREVER = 2**63 - 1

# A command. A launch is its own only job; a graph has a list of jobs; a point has none.
STREAM = 0
KIND = 8
SIZE = 16  # bytes
COST = 24  # of a block, or of a whole graph; 0 if unknown
SKIPS = 32  # a word for each job, which is set if the job must not run; or null
FUNCTION = 40  # of a launch
SCRATCH = 48  # bytes, of a launch
LAUNCH = 56  # where the structure of `abi` starts
JOBS = 40  # of a graph
JOB_COUNT = 48
OTHER = 40  # of a wait: the stream, and its position
POSITION = 48
KIND_LAUNCH, KIND_GRAPH, KIND_WAIT = range(3)

# A stream
TAIL = 0  # commands submitted
NEXT_STREAM = 8
SEEN_TAIL = 16  # by the reserve thread, at its last tick
CANCELLED = 24  # while set, jobs are dropped
HEAD = 128  # commands completed
BUSY = 136  # set while a thread advances the stream, or a job is out
HALTED = 144  # a job has failed, and Python must say what to skip
CURSOR = 152  # the job within the command at HEAD
JOB = 160  # the job that is running, or null
BLOCKED_ON = 168  # a stream, or null, and the position that it must reach
BLOCKED_UNTIL = 176
WATCHED = 184  # another stream is blocked on this one
CLAIM = 256  # the low bits of HEAD, above the count of blocks that no thread has taken
UNFINISHED = 264  # blocks
BLOCKS = 272
GRAIN = 280  # the fewest blocks to take at once
ROW = 288  # chunks end at multiples of this many blocks, so that long rows stay whole
HELPERS = 384  # waiting callers that run its blocks
WAKE_AT = 392  # the position that a passive caller sleeps for
FAULT = 512
COMMANDS = 768
CAPACITIES = COMMANDS + 8 * RING
TIMES = CAPACITIES + 8 * RING
STREAM_BYTES = TIMES + 8 * RING
CLAIM_BITS = 48

# The pool
THREADS = 0
STREAMS = 8  # a list, which only grows
STARTED = 16
KEY = 24  # of each thread's context
FREQUENCY = 32  # of the clock, on Windows
GET_HANDLER = 40  # PyOS_getsig, PyOS_setsig and PyErr_SetInterrupt
SET_HANDLER = 48
SET_INTERRUPT = 56
AS_STRING = 64  # PyBytes_AsString and PyLong_FromLongLong
FROM_LONG = 72
SLEEPING_WORKERS = 128
SLEEPING_CALLERS = 136
RESERVE_ASLEEP = 144
HALTS = 152  # streams that are halted
LENDERS = 160  # waiting callers that leave their share to the reserve thread
MAIN = 256  # the main thread's context while it waits
ARMED = 264  # our handler of Ctrl-C has yet to pass a signal on
HANDLERS = 272  # calls of it that are under way
MUTEX = 384
WORK = 512  # condition variables
PROGRESS = 640
TICK = 768
OLD_ACTION = 896  # a struct sigaction, or on Windows the handler
POOL_BYTES = 1280

# A thread's context, which its scratch memory follows
CAPACITY = 0
TARGET = 8  # it runs only commands before this position
DEADLINE = 16
RUNNING = 24  # the job, or null
MEMORY = 32
TIMESPEC = 40
CONTEXT_BYTES = 64

# How a caller waits
PASSIVELY, HELPING, HELPING_UNTIL_CTRL_C = range(3)

# Values of `abi.STOP` that the kernel did not set
INTERRUPTED, NO_SCRATCH = 2, 3

FILL_BLOCK = 1 << 16  # the bytes that one block fills or copies

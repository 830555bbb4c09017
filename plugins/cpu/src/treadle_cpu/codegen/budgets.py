"""What one kernel may spend on speed. Past a budget, it gets code that compiles sooner."""

LOOP_EXITS = 16  # checks in a loop that LLVM's loop passes work on
LOOPS = 64  # loops that they work on, the deepest first
LOOPS_TIMES_CHECKS = 1024  # for each loop, they go through every check before it

ELIF_ARMS = 4  # in a side of a branch that is copied
NESTED_COPIES = 3  # copies of a branch or a loop inside other such copies
COPIED = 6000  # operations in all copies

# Long rows compile a kernel twice. Blocks of one row gain less by them, and so get less.
ROWS, ROWS_OF_A_LINE = 1500, 150  # operations
BRANCHES_OF_A_LINE = 3

TILED_LOOPS, TILED_OPERATIONS = 16, 400  # loops that get a copy on tiles, and the size of each
SHORT_TRIP = 60  # operations of a thread's own loop that gets a copy with fewer checks

# How many of each are written in place. Later ones are calls to a function that they share.
IN_PLACE = {
    "scatter": 6,
    "gather": 24,
    "atomic": 8,
    "division": 8,
    "masked check": 12,
    "masked access": 2,
}
MATHS_CALLS = 16  # in the source; with more, each function that is used again and again is shared

NESTED_MASKS = 4  # levels of divergent branches that LLVM may reason about together
CHECKS_BEFORE_PINS = 16  # see `Effects.pin`

# Bounds checks in a row are merged once there are this many, and so many more for each family.
MERGED_CHECKS, MERGED_CHECKS_A_FAMILY = 32, 5

"""How the driver calls a generated kernel.

    void @kernel(ptr %launch, ptr %scratch, i64 %first, i64 %end)

runs blocks `first` to `end - 1`, numbered x fastest. `scratch` is the calling thread's own memory,
aligned to 64 bytes: `Generated.scratch_bytes`, then the launch's dynamic shared bytes. `launch` is
shared by all threads of the launch, aligned to 8 bytes, with fields at the offsets below.

Before `scratch` come `HEADER` bytes, which are 0 when a thread starts on a launch. A kernel that
keeps something from call to call sets the int64 at `UNFINISHED`. Once the thread has run its last
block, even of a stopped launch, it then calls with `first == end`. That clears the header.
"""

from treadle.compiler import ir

ENTRY = "kernel"

HEADER = 256
UNFINISHED = -8  # from `scratch`

GRID = 0  # 3 x int32
SHARED_BYTES = 12  # int32
STOP = 16  # int32, 0 at first. Once it is not, the kernel returns soon.
FAULTED = 20  # int32, 0 at first. The first failed Check sets it and STOP, and fills FAULT.
FAULT = 24  # pointer to FAULT_WORDS x uint64: message, block x y z, thread x y z, the values
OUTPUT = 32  # pointer to the print buffer; only a kernel that prints reads it
ARGUMENTS = 40  # 8 bytes each: the address of each buffer, then each param in its low bytes,
# and then each of `Generated.spans`

FAULT_WORDS = 7 + ir.MAX_CHECK_VALUES

# The print buffer is uint64 words: [words claimed, capacity in words, records...]. A record is its
# message's number plus one, then the values. One that does not fit is claimed but not written.
OUTPUT_HEADER_WORDS = 2

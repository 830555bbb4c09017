// What nvcc makes available without an #include, written over the primitives of treadle_core.h.
#pragma once
#include <treadle_core.h>
#include <treadle_std.h>
#include <treadle_vectors.h>
#include <treadle_math.h>
#include <treadle_threads.h>
#include <treadle_host.h>

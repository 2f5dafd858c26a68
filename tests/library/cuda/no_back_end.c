/* What a build without CUDA's headers has in place of the back end. */
#include "backend/cuda/absent.c" // NOLINT(bugprone-suspicious-include)

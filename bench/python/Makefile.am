include $(top_srcdir)/build-aux/common.mk
KERNELS = bench.cu
include $(top_srcdir)/build-aux/kernels.mk

EXTRA_DIST += bench.py

# For bench.py --kernels, on a host that has no compiler.
noinst_DATA = bench.so
CLEANFILES += bench.so

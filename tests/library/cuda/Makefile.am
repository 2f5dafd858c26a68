include $(top_srcdir)/build-aux/tests.mk
TEST_BODY_CFLAGS = -O0

KERNELS = big_argument.cu triton_add.cu variables.cu
big_argument_KERNEL_FLAGS = --no-cuda
triton_add_KERNEL_FLAGS = --no-cuda
include $(top_srcdir)/build-aux/kernels.mk

STANDIN = $(abs_top_builddir)/tests/standin/lib
AM_CPPFLAGS += $(CUDA_CPPFLAGS) $(CRITERION_CFLAGS)
AM_LDFLAGS = -no-install
AM_TESTS_ENVIRONMENT += export EVGPU_DEVICE=cuda CUDA_LIBDIR='$(CUDA_LIBDIR)' \
	LD_LIBRARY_PATH="$(STANDIN)$${LD_LIBRARY_PATH:+:$$LD_LIBRARY_PATH}"; unset EVGPU_STANDIN;
EXTRA_DIST += other-toolkits.sh stub-driver.sh without-controls.sh
TESTS = other-toolkits.sh stub-driver.sh

if HAVE_CUDA
check_PROGRAMS = first-device first-device-without-cuda
first_device_SOURCES = first_device.c
first_device_LDADD = $(EVGPU_LIBS)
# With absent.c ahead of the static library, the link takes nothing of that one's CUDA back end.
first_device_without_cuda_SOURCES = first_device.c no_back_end.c
first_device_without_cuda_CPPFLAGS = $(AM_CPPFLAGS) -I$(top_srcdir)/src
first_device_without_cuda_LDADD = $(EVGPU_LIBS) $(DL_LIBS)
first_device_without_cuda_LDFLAGS = $(AM_LDFLAGS) -static

if HAVE_CRITERION
# Linked to libcuda.so.1 by name alone, so that the same programs run on a real driver.
LDADD = $(top_builddir)/tests/support/libharness.la $(EVGPU_LIBS) \
	-L$(top_builddir)/tests/standin/lib -l:libcuda.so.1

check_PROGRAMS += standin-tests cuda-tests
TESTS += standin-tests cuda-tests without-controls.sh
standin_tests_SOURCES = raw.c raw.h mistakes.c mistakes.h modes.c modes.h standin_catches.c \
	standin_graphs.c standin_hardware.c standin_lists.c standin_modes.c
if HAVE_CUBLAS
standin_tests_SOURCES += standin_cublas.c
standin_tests_LDADD = $(LDADD) -l:$(CUBLAS_SONAME)
endif
cuda_tests_SOURCES = raw.c raw.h blocking.c costs.c drivers.c interop.c loss.c memory.c \
	modules.c peers.c queues.c waiters.c
cuda_tests_SOURCES += capture.c graphs.c pools.c spans.c variables.c
cuda_tests_SOURCES += attributes.c triton.c
standin_tests_SOURCES += standin_attributes.c
cuda_tests_SOURCES += clearing.c limits.c
cuda_tests_LDADD = variables.module.o big_argument.module.o $(LDADD) -lm

if HAVE_NVTX
check_PROGRAMS += nvtx-tests
TESTS += nvtx-tests
nvtx_tests_SOURCES = nvtx.c
nvtx_tests_LDADD = $(LDADD) $(DL_LIBS)
check_DATA = profiler.so
endif
endif
endif

profiler.so: profiler.c
	$(AM_V_CC)$(COMPILE) -shared -fPIC -o $@ $(srcdir)/profiler.c
EXTRA_DIST += profiler.c
CLEANFILES += profiler.so

# The manual's block that starts with the line /* triton */.
triton.inc: $(top_srcdir)/docs/cuda-interop.md
	$(AM_V_GEN)sed -n '/^\/\* triton \*\/$$/,/^```$$/{/^```/!p;}' $< >$@
BUILT_SOURCES += triton.inc
CLEANFILES += triton.inc

include $(top_srcdir)/build-aux/tests.mk

KERNELS = test_kernels.cu
test_kernels_KERNEL_FLAGS = --opencl-shared
include $(top_srcdir)/build-aux/kernels.mk

AM_CPPFLAGS += -DTWIN_FOLDER='"$(abs_builddir)"' $(CRITERION_CFLAGS)

noinst_LTLIBRARIES = libkernels.la
libkernels_la_SOURCES = gate.c gate.h kernels.c kernels.h random.h target.c target.h
libkernels_la_LIBADD = test_kernels.module.lo -lm $(DL_LIBS)

if HAVE_CRITERION
noinst_LTLIBRARIES += libharness.la
libharness_la_SOURCES = harness.h checks.c fixture.c process.c scatter.c scatter.h steps.c
libharness_la_LIBADD = libkernels.la $(CRITERION_LIBS)
endif

EXTRA_DIST += csyntax.py has-gpu

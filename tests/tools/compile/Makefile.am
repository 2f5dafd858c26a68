include $(top_srcdir)/build-aux/tests.mk

KERNELS = shapes.cu edges.cu
edges_KERNEL_FLAGS = --cpu=tuned=tuned_by_hand --max-shared=big_shared=65536
include $(top_srcdir)/build-aux/kernels.mk

AM_CPPFLAGS += $(CRITERION_CFLAGS)
AM_LDFLAGS = -no-install

# The GPU kit runs this one too.
check_PROGRAMS = shapes
shapes_SOURCES = builtins.cuh builtins.h references.c references.h shapes.c
shapes_LDADD = shapes.module.o $(EVGPU_LIBS) -lm

if HAVE_CRITERION
check_PROGRAMS += edges
endif
edges_SOURCES = edges.c
if HAVE_CUDA
edges_SOURCES += globals.c
AM_CPPFLAGS += $(CUDA_CPPFLAGS)
endif
edges_LDADD = edges.module.o $(top_builddir)/tests/support/libharness.la $(EVGPU_LIBS) -lm
edges.o globals.o: TEST_BODY_CFLAGS = -O0

# These name runs of on-device, not files.
RUNS = shapes-cpu.run shapes-standin.run shapes-gpu.run edges-cpu.run edges-standin.run
$(RUNS):
TESTS = $(RUNS) test_hosts.py
if !SANITIZER_ANY
TESTS += test_forms.py test_tool.py

check_LTLIBRARIES = libemulator.la
libemulator_la_SOURCES = emulator.cc
libemulator_la_CPPFLAGS = $(AM_CPPFLAGS) -I$(top_srcdir)/src
libemulator_la_CXXFLAGS = -std=c++17 $(filter-out -Wstrict-prototypes,$(WARN_CFLAGS))
endif
TEST_EXTENSIONS = .run .py
RUN_LOG_COMPILER = $(srcdir)/on-device
PY_LOG_COMPILER = $(PYTHON)

EXTRA_DIST += dialect.cu direct.c narrow.cu on-device test_forms.py test_hosts.py test_tool.py tool.py

include $(top_srcdir)/build-aux/tests.mk
KERNELS = mixers.cu
mixers_KERNEL_FLAGS = --opencl-shared
include $(top_srcdir)/build-aux/kernels.mk

# The fault sweeps run the same programs.
check_LTLIBRARIES = libmodel.la
libmodel_la_SOURCES = actions.c async.c batches.c buffers.c contents.c dice.c driver.c enqueue.c episode.c \
	generate.c journal.c judge.c marks.c meaning.c mix.h model.h parts.c print.c process.c \
	process.h program.h reference.h settings.c sources.c stores.c submit.c times.c world.h
libmodel_la_LIBADD = mixers.module.lo -lm

check_PROGRAMS = model
model_SOURCES = main.c
model_LDADD = libmodel.la $(EVGPU_LIBS) $(DL_LIBS)
model_LDFLAGS = -no-install

if HAVE_CRITERION
check_PROGRAMS += progress
progress_SOURCES = crowds.c progress.c
progress_LDADD = $(top_builddir)/tests/support/libharness.la $(EVGPU_LIBS)
progress_LDFLAGS = -no-install
AM_CPPFLAGS += $(CRITERION_CFLAGS)
endif

# The runs are not files: they name the device for the progress tests.
RUNS = cpu.run standin.run opencl.run
$(RUNS):
TESTS = model.test $(RUNS)
TEST_EXTENSIONS = .test .run
RUN_LOG_COMPILER = env PROGRAM=./progress $(top_srcdir)/tests/library/suite/on-device
TEST_LOG_DRIVER = $(TAP_DRIVER)
EXTRA_DIST += model.test tap.sh

if HAVE_UCX
check_PROGRAMS += peers
endif
peers_SOURCES = peers.c peers.h peers_main.c
peers_LDADD = $(LIBEVGPU_UCX) $(EVGPU_LIBS)
peers_LDFLAGS = -no-install
TESTS += peers.test
EXTRA_DIST += peers.test

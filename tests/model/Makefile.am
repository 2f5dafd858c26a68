include $(top_srcdir)/build-aux/tests.mk
KERNELS = mixers.cu
mixers_KERNEL_FLAGS = --opencl-shared
include $(top_srcdir)/build-aux/kernels.mk

# The fault sweeps run the same programs.
check_LTLIBRARIES = libmodel.la
libmodel_la_SOURCES = actions.c buffers.c driver.c episode.c generate.c journal.c judge.c mix.h \
	model.h print.c process.c process.h program.h submit.c world.h
libmodel_la_LIBADD = mixers.module.lo -lm

check_PROGRAMS = model
model_SOURCES = main.c
model_LDADD = libmodel.la $(EVGPU_LIBS) $(DL_LIBS)
model_LDFLAGS = -no-install

TESTS = model.test
TEST_LOG_DRIVER = $(TAP_DRIVER)
EXTRA_DIST += $(TESTS) tap.sh

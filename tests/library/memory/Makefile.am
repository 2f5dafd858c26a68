include $(top_srcdir)/build-aux/tests.mk
TEST_BODY_CFLAGS = -O0

AM_CPPFLAGS += -I$(top_srcdir)/src $(CRITERION_CFLAGS)
EXTRA_DIST += other-jemallocs.sh

if HAVE_CRITERION
check_PROGRAMS = memory-tests
TESTS = memory-tests other-jemallocs.sh
endif

if HAVE_CUDA
STANDIN = $(abs_top_builddir)/tests/standin/lib
AM_TESTS_ENVIRONMENT += export EVGPU_DEVICE=cuda \
	LD_LIBRARY_PATH="$(STANDIN)$${LD_LIBRARY_PATH:+:$$LD_LIBRARY_PATH}";
endif

# The static library: --wrap works only within one link, and the shared one hides its inner parts.
memory_tests_SOURCES = cells.c machine.c unmapping.c
memory_tests_LDADD = $(top_builddir)/tests/support/libharness.la $(LIBEVGPU) $(LIBEVENT_LIBS)
memory_tests_LDFLAGS = -no-install -static -Wl,--wrap=open,--wrap=madvise,--wrap=munmap

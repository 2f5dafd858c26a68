include $(top_srcdir)/build-aux/tests.mk
TEST_BODY_CFLAGS = -O0

AM_CPPFLAGS += -I$(top_srcdir)/src $(CRITERION_CFLAGS) $(UCX_CFLAGS)
AM_LDFLAGS = -no-install

if HAVE_UCX
check_PROGRAMS = far-end
if HAVE_CRITERION
check_PROGRAMS += peer-tests
endif
endif

peer_tests_SOURCES = pair.c pair.h spy.c spy.h connections.c failures.c transfers.c
peer_tests_LDADD = $(top_builddir)/tests/support/libharness.la $(LIBEVGPU_UCX) $(EVGPU_LIBS)

far_end_SOURCES = far_end.c
far_end_LDADD = $(LIBEVGPU_UCX) $(EVGPU_LIBS)

# These name runs of on-wire, not files.
RUNS = standin-tcp.run
if !SANITIZER_ANY
RUNS += cpu-shm.run
endif
$(RUNS):
SCRIPT_TESTS = test_network.py test_processes.py
TESTS = $(RUNS) $(SCRIPT_TESTS) other-ucx.sh
TEST_EXTENSIONS = .run .py
RUN_LOG_COMPILER = $(srcdir)/on-wire
PY_LOG_COMPILER = $(PYTHON)

EXTRA_DIST += on-wire other-ucx.sh ends.py $(SCRIPT_TESTS)

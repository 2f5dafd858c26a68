include $(top_srcdir)/build-aux/tests.mk

TEST_EXTENSIONS = .py
PY_LOG_COMPILER = $(PYTHON)
SCRIPT_TESTS = test_options.py test_reports.py test_checks.py test_targets.py test_own_work.py
EXTRA_DIST += $(SCRIPT_TESTS) tool.py

if HAVE_BENCH
check_PROGRAMS = test-histogram faulty-bench
TESTS = test-histogram
if HAVE_PYTHON
TESTS += $(SCRIPT_TESTS)
endif
endif

AM_CPPFLAGS += -I$(top_srcdir)/bench $(JANSSON_CFLAGS)
AM_LDFLAGS = -no-install
LDADD = $(top_builddir)/bench/libbench.la $(EVGPU_LIBS)

test_histogram_SOURCES = test_histogram.c

faulty_bench_SOURCES = mistakes.c
faulty_bench_LDFLAGS = $(AM_LDFLAGS) -Wl,--wrap=evgpu_copy,--wrap=evgpu_launch,--wrap=evgpu_submit \
	-Wl,--wrap=evgpu_copy_range,--wrap=evgpu_copy_list

# What a user gives to --work. -rpath makes libtool build a shared object that is never installed.
if SHARED_LIBRARY
check_LTLIBRARIES = work.la
endif
work_la_SOURCES = work.c
work_la_LIBADD = $(LIBEVGPU)
work_la_LDFLAGS = -module -avoid-version -rpath $(abs_builddir)

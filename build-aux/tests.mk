# Opens the Makefile.am of every folder under tests/, in place of common.mk.

include $(top_srcdir)/build-aux/common.mk

AM_CPPFLAGS += -I$(top_srcdir)/tests
AM_CFLAGS += -Wno-conversion -Wno-error

# The bodies of Criterion tests take far longer to optimise than to run. Their folders set this to
# -O0, which has to follow CFLAGS to count.
%.o: CFLAGS += $(TEST_BODY_CFLAGS)

AM_TESTS_ENVIRONMENT = \
	export top_srcdir='$(abs_top_srcdir)' top_builddir='$(abs_top_builddir)' \
		CC='$(CC)' CXX='$(CXX)' PYTHON='$(PYTHON)' NVCC='$(NVCC)' SANITIZER='$(SANITIZER)'; \
	. $(top_srcdir)/build-aux/test-env.sh;

TAP_DRIVER = env AM_TAP_AWK='$(AWK)' $(SHELL) $(top_srcdir)/build-aux/tap-driver.sh --comments

# Criterion and unittest leave each test's result beside the log, for count-tests.
AM_TESTS_ENVIRONMENT += export TAP_FILE='$(abs_builddir)/$(@:.log=).tap'; rm -f "$$TAP_FILE"; \
	export CRITERION_OUTPUTS="tap:$$TAP_FILE";
if HAVE_TAPPY
AM_PY_LOG_FLAGS = $(top_srcdir)/build-aux/unittest-tap.py
endif
CLEANFILES += *.tap

# For ./run, which runs the tests of all folders and builds from one queue.
list-tests-local:
	@for log in $(TEST_LOGS); do echo "$(subdir)/$${log%.log}"; done

include $(top_srcdir)/build-aux/tests.mk

# The models do not depend on the build, so only the plain one checks them.
if !SANITIZER_ANY
if !COVERAGE
TESTS = spin.test
if HAVE_PYTHON
TESTS += in_step.py
endif
endif
endif

TEST_EXTENSIONS = .test .py
TEST_LOG_DRIVER = $(TAP_DRIVER)
PY_LOG_DRIVER = $(TAP_DRIVER)
PY_LOG_COMPILER = $(PYTHON)
EXTRA_DIST += spin.test in_step.py modelled.txt cancel.pml doorbell.pml eventcount.pml library.pml

include $(top_srcdir)/build-aux/tests.mk

# An instrumented library exports and needs more than the one that is shipped.
if !SANITIZER_ANY
if !COVERAGE
if HAVE_PYTHON
TESTS = test_abi.py test_layers.py
endif
endif
endif
TEST_EXTENSIONS = .py
PY_LOG_COMPILER = $(PYTHON)

EXTRA_DIST += abi.py test_abi.py test_layers.py libevgpu.abi constants.txt

.PHONY: record
record:
	$(AM_TESTS_ENVIRONMENT) $(PYTHON) $(srcdir)/abi.py

include $(top_srcdir)/build-aux/tests.mk
KERNELS = kernels.cu
include $(top_srcdir)/build-aux/kernels.mk

TEST_EXTENSIONS = .py
PY_LOG_COMPILER = $(srcdir)/run-test
QUICK_TESTS = test_arrays.py test_batcher.py test_chains.py test_cuda.py test_functions.py \
	test_memory.py test_peers.py test_process.py test_random.py
PLAIN_TESTS = test_bench.py test_load.py test_outside.py test_own_work.py
EXTRA_DIST += $(QUICK_TESTS) $(PLAIN_TESTS) driver.py harness.py run-test

# ThreadSanitizer gets the test that has most threads at work.
if SANITIZER_THREAD
TESTS = test_random.py
else
TESTS = $(QUICK_TESTS)
if !SANITIZER_ADDRESS
TESTS += $(PLAIN_TESTS)
endif
endif

check_DATA = kernels.so
CLEANFILES += kernels.so

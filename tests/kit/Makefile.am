include $(top_srcdir)/build-aux/tests.mk

TESTS = probes-answer.sh kit-runs.sh
EXTRA_DIST += $(TESTS)
AM_TESTS_ENVIRONMENT += unset EVGPU_STANDIN; export CUDA_LIBDIR='$(CUDA_LIBDIR)';

if HAVE_CUDA
check_DATA = probe
probe:
	$(MAKE) $(AM_MAKEFLAGS) -C $(top_builddir)/bench/kit probe
.PHONY: probe
endif

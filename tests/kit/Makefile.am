include $(top_srcdir)/build-aux/tests.mk

EXTRA_DIST += pack run-kit checks.sh examples.sh host.sh parts.sh probes-answer.sh kit-runs.sh
TESTS = probes-answer.sh kit-runs.sh
AM_TESTS_ENVIRONMENT += unset EVGPU_STANDIN; export CUDA_LIBDIR='$(CUDA_LIBDIR)';

if HAVE_CUDA
AM_CPPFLAGS += $(CUDA_CPPFLAGS)

check_PROGRAMS = probe
probe_SOURCES = probe.c probe.h probe_blocking.c probe_copies.c probe_fault.c probe_graphs.c \
	probe_streams.c probe_wake.c
probe_LDADD = $(top_builddir)/tests/support/libkernels.la $(EVGPU_LIBS) \
	-L$(top_builddir)/tests/standin/lib -l:libcuda.so.1 $(DL_LIBS)
probe_LDFLAGS = -no-install

kit: probe
	$(MAKE) $(AM_MAKEFLAGS) -C ../suite suite
	$(MAKE) $(AM_MAKEFLAGS) -C ../cuda cuda-tests
	$(MAKE) $(AM_MAKEFLAGS) -C ../model model
	$(MAKE) $(AM_MAKEFLAGS) -C ../compile shapes edges
	top_srcdir='$(abs_top_srcdir)' top_builddir='$(abs_top_builddir)' PYTHON='$(PYTHON)' \
		$(srcdir)/pack '$(abs_top_builddir)/gpu-kit'
.PHONY: kit
endif

clean-local:
	rm -rf $(top_builddir)/gpu-kit

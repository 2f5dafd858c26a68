include $(top_srcdir)/build-aux/tests.mk

TESTS = probes-answer.sh kit-runs.sh real-driver.sh
EXTRA_DIST += $(TESTS)
AM_TESTS_ENVIRONMENT += unset EVGPU_STANDIN; export CUDA_LIBDIR='$(CUDA_LIBDIR)';

if HAVE_CUDA
AM_CPPFLAGS += -I$(top_srcdir)/src $(CUDA_CPPFLAGS)
check_PROGRAMS = entry-points
entry_points_SOURCES = entry_points.c
entry_points_LDADD = $(DL_LIBS)

check_DATA = probe
probe:
	$(MAKE) $(AM_MAKEFLAGS) -C $(top_builddir)/bench/kit probe
.PHONY: probe
endif

include $(top_srcdir)/build-aux/common.mk

EXTRA_DIST += pack run-kit checks.sh essentials.sh essentials.txt examples.sh host.sh opening.sh \
	parts.sh embedding_speed.py frameworks.py

if HAVE_CUDA
TESTS_DIR = $(top_builddir)/tests
AM_CPPFLAGS += -I$(top_srcdir)/tests $(CUDA_CPPFLAGS)

# Built on demand, because it uses the tests' kernels, and those are built after this folder.
EXTRA_PROGRAMS = probe
CLEANFILES += probe
probe_SOURCES = probe.c probe.h probe_blocking.c probe_copies.c probe_fault.c probe_graphs.c \
	probe_marks.c probe_streams.c probe_wake.c
probe_LDADD = $(TESTS_DIR)/support/libkernels.la $(EVGPU_LIBS) \
	-L$(TESTS_DIR)/standin/lib -l:libcuda.so.1 $(DL_LIBS) -lm
probe_DEPENDENCIES = $(TESTS_DIR)/support/libkernels.la $(LIBEVGPU)
probe_LDFLAGS = -no-install

kit: probe
	$(MAKE) $(AM_MAKEFLAGS) -C $(TESTS_DIR)/library/suite suite
	$(MAKE) $(AM_MAKEFLAGS) -C $(TESTS_DIR)/library/cuda cuda-tests
	$(MAKE) $(AM_MAKEFLAGS) -C $(TESTS_DIR)/library/model model
	$(MAKE) $(AM_MAKEFLAGS) -C $(TESTS_DIR)/tools/compile shapes edges
if HAVE_UCX
	$(MAKE) $(AM_MAKEFLAGS) -C $(TESTS_DIR)/library/peers peer-tests
endif
	top_srcdir='$(abs_top_srcdir)' top_builddir='$(abs_top_builddir)' PYTHON='$(PYTHON)' \
		$(srcdir)/pack '$(abs_top_builddir)/gpu-kit'
.PHONY: kit
endif

clean-local:
	rm -rf $(top_builddir)/gpu-kit

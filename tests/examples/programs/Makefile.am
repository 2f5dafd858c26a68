include $(top_srcdir)/build-aux/tests.mk
KERNELS = attend.cu
attend_KERNEL_FLAGS = --opencl-shared
include $(top_srcdir)/build-aux/kernels.mk

TEST_EXTENSIONS = .py
PY_LOG_COMPILER = $(SHELL) $(srcdir)/run-python
SCRIPT_TESTS = test_cublas.py test_hello.py test_loops.py test_pipeline.py test_transfers.py \
	test_pipeline_peers.py test_tutorial.py
TESTS = readme batch graph deadline $(SCRIPT_TESTS)
EXTRA_DIST += $(SCRIPT_TESTS) programs.py run-python

check_PROGRAMS = readme batch graph deadline decode transfers
LDADD = $(EVGPU_LIBS)
decode_SOURCES = decode.c decode.h
decode_LDADD = attend.module.o $(LDADD) -lm
if HAVE_UCX
check_PROGRAMS += handover
endif
handover_LDADD = $(LIBEVGPU_UCX) $(LDADD)
AM_LDFLAGS = -no-install

# The README's first block of C.
readme.inc: $(top_srcdir)/README.md
	$(AM_V_GEN)sed -n '/^```c$$/,$${/^```$$/q;/^```/!p;}' $(top_srcdir)/README.md >$@

# NAME.inc is the manual's block that starts with the line /* NAME */.
PAGES = $(top_srcdir)/docs/servers.md $(top_srcdir)/docs/transfers.md \
	$(top_srcdir)/docs/batching.md $(top_srcdir)/docs/graphs.md $(top_srcdir)/docs/decoding.md \
	$(top_srcdir)/docs/peers.md
EXCERPTS = batch.inc deadline.inc decode.inc graph.inc handover.inc rows.inc socket.inc weights.inc
$(EXCERPTS): %.inc: $(PAGES)
	$(AM_V_GEN)sed -n '/^\/\* $* \*\/$$/,/^```$$/{/^```/!p;}' $(PAGES) >$@
BUILT_SOURCES += readme.inc $(EXCERPTS)
CLEANFILES += readme.inc $(EXCERPTS)

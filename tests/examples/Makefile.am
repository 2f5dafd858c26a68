include $(top_srcdir)/build-aux/tests.mk

TEST_EXTENSIONS = .py
PY_LOG_COMPILER = $(SHELL) $(srcdir)/run-python
SCRIPT_TESTS = test_cublas.py test_hello.py test_loops.py test_pipeline.py
TESTS = readme deadline $(SCRIPT_TESTS)
EXTRA_DIST += $(SCRIPT_TESTS) programs.py run-python

check_PROGRAMS = readme deadline
LDADD = $(EVGPU_LIBS)
AM_LDFLAGS = -no-install

# The README's first block of C.
readme.inc: $(top_srcdir)/README.md
	$(AM_V_GEN)sed -n '/^```c$$/,$${/^```$$/q;/^```/!p;}' $(top_srcdir)/README.md >$@

# NAME.inc is the manual's block that starts with the line /* NAME */.
PAGES = $(top_srcdir)/docs/servers.md
EXCERPTS = deadline.inc
$(EXCERPTS): %.inc: $(PAGES)
	$(AM_V_GEN)sed -n '/^\/\* $* \*\/$$/,/^```$$/{/^```/!p;}' $(PAGES) >$@
BUILT_SOURCES += readme.inc $(EXCERPTS)
CLEANFILES += readme.inc $(EXCERPTS)

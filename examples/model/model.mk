# For a folder whose programs link $(LIBMODEL). Include it after common.mk.

AM_CPPFLAGS += -I$(top_srcdir)/examples/model $(JANSSON_CFLAGS)
LIBMODEL = $(top_builddir)/examples/model/libmodel.la

# Only for the tests: the stand-in driver looks for twins beside the program.
if HAVE_CUDA
BUILT_SOURCES += elements.twin.so
CLEANFILES += elements.twin.so
elements.twin.so:
	$(AM_V_at)ln -sf $(top_builddir)/examples/model/$@ $@
endif

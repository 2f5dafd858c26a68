include $(top_srcdir)/build-aux/common.mk

EXTRA_DIST += scripts/fetch.py scripts/start.py

KERNELS = elements.cu
include $(top_srcdir)/build-aux/kernels.mk

AM_CPPFLAGS += $(JANSSON_CFLAGS) $(CUDA_CPPFLAGS)

if HAVE_JANSSON
noinst_LTLIBRARIES = libmodel.la
endif
libmodel_la_SOURCES = api.c api.h forms.c forms.h vectors.h \
	elements.h folder.c folder.h launch.h plan.c plan.h products.c products.h \
	safetensors.c safetensors.h weights.c weights.h why.h
libmodel_la_LIBADD = elements.module.lo $(JANSSON_LIBS) $(LIBEVENT_LIBS) $(DL_LIBS) -lm
libmodel_la_LDFLAGS = -static

include $(top_srcdir)/build-aux/common.mk

EXTRA_DIST += $(addprefix scripts/,compare.py demo.py load.py mosec_peer.py)

KERNELS = bert.cu
include $(top_srcdir)/build-aux/kernels.mk
include $(top_srcdir)/examples/model/model.mk

AM_CPPFLAGS += -I$(top_srcdir)/examples/server $(LIBEVENT_HTTP_CFLAGS) $(UTF8PROC_CFLAGS)

# What needs no device is a library, which the tests link too. tuned.c is in it once for each
# instruction set.
if HAVE_EMBEDDING_SERVER
noinst_PROGRAMS = embedding-server
noinst_LTLIBRARIES = libbert.la libencoder.la
if SHARED_LIBRARY
noinst_LTLIBRARIES += work.la
endif
if X86_64
noinst_LTLIBRARIES += libavx2.la libavx512.la
WIDER_FORMS = libavx2.la libavx512.la
endif
endif

libbert_la_SOURCES = bert.h layout.c model.c model.h openai.c openai.h tokenizer.c tokenizer.h \
	tuned.c tuned.h vocabulary.c
libbert_la_LIBADD = $(WIDER_FORMS) $(JANSSON_LIBS) $(UTF8PROC_LIBS) $(LIBEVENT_LIBS) -lm
libavx2_la_SOURCES = tuned.c
libavx2_la_CFLAGS = $(AM_CFLAGS) -mavx2 -mfma -DTUNED_FORMS=tuned_avx2
libavx512_la_SOURCES = tuned.c
libavx512_la_CFLAGS = $(AM_CFLAGS) -mavx512f -mfma -DTUNED_FORMS=tuned_avx512

libencoder_la_SOURCES = encoder.c encoder.h kernels.c kernels.h loader.c loader.h
libencoder_la_LIBADD = libbert.la $(LIBMODEL) bert.module.lo

embedding_server_SOURCES = embeddings.c embeddings.h main.c
embedding_server_LDADD = libencoder.la ../server/libserver.la $(EVGPU_LIBS)
embedding_server_LDFLAGS = -no-install

# For evgpu-bench --work. -rpath makes libtool build a shared object that is never installed.
work_la_SOURCES = work.c
work_la_LIBADD = libencoder.la $(LIBEVGPU)
work_la_LDFLAGS = -module -avoid-version -rpath $(abs_builddir)

include $(top_srcdir)/build-aux/common.mk

EXTRA_DIST += $(addprefix scripts/,clients.py compare.py demo.py to_gguf.py)

KERNELS = llama.cu
include $(top_srcdir)/build-aux/kernels.mk
include $(top_srcdir)/examples/model/model.mk

AM_CPPFLAGS += -I$(top_srcdir)/examples/server $(LIBEVENT_HTTP_CFLAGS) $(PCRE2_CFLAGS)

# All but the server is a library, which the tests link too. tuned.c is in it once for each
# instruction set.
if HAVE_CHAT_SERVER
noinst_PROGRAMS = chat-server
noinst_LTLIBRARIES = libchat.la
if X86_64
noinst_LTLIBRARIES += libavx2.la libavx512.la
WIDER_FORMS = libavx2.la libavx512.la
endif
endif

libchat_la_SOURCES = answer.c answer.h cache.c cache.h chatml.c chatml.h decoder.c decoder.h \
	forward.c forward.h llama.h model.c model.h protocol.c protocol.h tokenizer.c tokenizer.h \
	tuned.c tuned.h vocabulary.c
libchat_la_LIBADD = $(WIDER_FORMS) llama.module.lo $(PCRE2_LIBS)
libchat_la_LDFLAGS = -static
libavx2_la_SOURCES = tuned.c
libavx2_la_CFLAGS = $(AM_CFLAGS) -mavx2 -mfma -DTUNED_FORMS=tuned_avx2
libavx512_la_SOURCES = tuned.c
libavx512_la_CFLAGS = $(AM_CFLAGS) -mavx512f -mfma -DTUNED_FORMS=tuned_avx512

chat_server_SOURCES = completions.c completions.h main.c
chat_server_LDADD = libchat.la $(LIBMODEL) ../server/libserver.la $(EVGPU_LIBS)
chat_server_LDFLAGS = -no-install

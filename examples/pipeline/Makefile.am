include $(top_srcdir)/build-aux/common.mk
KERNELS = chacha20.cu
chacha20_KERNEL_FLAGS = --opencl-shared
include $(top_srcdir)/build-aux/kernels.mk

noinst_PROGRAMS = pipeline
pipeline_SOURCES = chacha20.h io.c io.h options.c options.h pipeline.c progress.c progress.h \
	remote.h
pipeline_LDADD = chacha20.module.o $(EVGPU_LIBS) -lm
pipeline_LDFLAGS = -no-install

if HAVE_UCX
pipeline_SOURCES += remote.c
pipeline_LDADD += $(LIBEVGPU_UCX)
else
pipeline_SOURCES += no_remote.c
endif

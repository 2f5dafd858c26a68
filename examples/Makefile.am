SUBDIRS = hello pipeline loops cublas server thumbnail-server

EXTRA_DIST = common/embed-kernels common/kernel.h common/kernel_module.h common/size.h

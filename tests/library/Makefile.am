SUBDIRS = suite cuda cxx memory opencl peers model faults spin python mutants abi

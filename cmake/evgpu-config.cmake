# find_package(evgpu [VERSION] [COMPONENTS NAME ...])
#
# Defines the target evgpu::evgpu, the function evgpu_target_kernels(), and for each component the
# target evgpu::NAME. All flags come from the pkg-config files: evgpu.pc, and evgpu-NAME.pc.
cmake_policy(VERSION 3.20)

include(CMakeFindDependencyMacro)
find_dependency(PkgConfig)
find_dependency(Threads)

function(_evgpu_import name module)
    # pkg_check_modules() caches by this prefix, and evgpu_DIR may change.
    string(MAKE_C_IDENTIFIER "_${module}_${evgpu_VERSION}_${evgpu_DIR}" pc)
    set(saved "$ENV{PKG_CONFIG_PATH}")
    set(ENV{PKG_CONFIG_PATH} "${CMAKE_CURRENT_FUNCTION_LIST_DIR}/../../pkgconfig:${saved}")
    pkg_check_modules(${pc} QUIET ${module})
    if(${pc}_FOUND AND NOT TARGET evgpu::${name})
        pkg_get_variable(compile evgpu evgpu_compile)
        add_library(evgpu::${name} INTERFACE IMPORTED)
        # The CPU forms of kernels need libm, and threads.
        set_target_properties(evgpu::${name} PROPERTIES
            INTERFACE_INCLUDE_DIRECTORIES "${${pc}_INCLUDE_DIRS}"
            INTERFACE_COMPILE_OPTIONS "${${pc}_CFLAGS_OTHER}"
            INTERFACE_LINK_LIBRARIES "${${pc}_LINK_LIBRARIES};${${pc}_LDFLAGS_OTHER};m;Threads::Threads")
        set_property(GLOBAL PROPERTY EVGPU_COMPILE "${compile}")
    endif()
    set(ENV{PKG_CONFIG_PATH} "${saved}")

    set(evgpu_${name}_FOUND "${${pc}_FOUND}" PARENT_SCOPE)
    if(NOT ${pc}_FOUND AND (module STREQUAL "evgpu" OR evgpu_FIND_REQUIRED_${name}))
        set(evgpu_FOUND FALSE PARENT_SCOPE)
        set(evgpu_NOT_FOUND_MESSAGE
            "pkg-config does not find ${module}, or a package that it requires" PARENT_SCOPE)
    endif()
endfunction()

foreach(_evgpu_component IN LISTS evgpu_FIND_COMPONENTS)
    _evgpu_import(${_evgpu_component} evgpu-${_evgpu_component})
endforeach()
_evgpu_import(evgpu evgpu)

# What evgpu-compile is to share with the project: its compilers, GPUs and sanitizers.
function(_evgpu_project_options out)
    set(language C)
    if(CMAKE_CXX_COMPILER_LOADED)
        set(language CXX)
    endif()
    string(TOUPPER "${CMAKE_BUILD_TYPE}" type)
    separate_arguments(options UNIX_COMMAND
        "${CMAKE_${language}_FLAGS} ${CMAKE_${language}_FLAGS_${type}}")
    list(FILTER options INCLUDE REGEX "^-(g[0-3]?$|f(no-)?sanitize|march=|mcpu=)")
    list(APPEND options --cxx "${CMAKE_${language}_COMPILER}")

    if(CMAKE_CUDA_COMPILER MATCHES "nvcc$")
        list(APPEND options --nvcc "${CMAKE_CUDA_COMPILER}")
    endif()
    if(CMAKE_CUDA_ARCHITECTURES)
        list(JOIN CMAKE_CUDA_ARCHITECTURES "," gpus)
        string(REGEX REPLACE "([0-9a-z]+)-virtual" "compute_\\1" gpus "${gpus}")
        string(REPLACE "-real" "" gpus "${gpus}")
        list(APPEND options -arch "${gpus}")
    endif()
    set(${out} "${options}" PARENT_SCOPE)
endfunction()

# evgpu_target_kernels(TARGET FILE.cu ... [OPTIONS OPTION ...])
#
# Links into TARGET the module that evgpu-compile makes from each file, with the target's include
# folders and definitions. Call it in the folder that defines the target.
function(evgpu_target_kernels target)
    cmake_parse_arguments(PARSE_ARGV 1 given "" "" OPTIONS)
    if(NOT TARGET ${target} OR NOT given_UNPARSED_ARGUMENTS)
        message(FATAL_ERROR "evgpu_target_kernels() takes a target, and then at least one file")
    endif()
    get_property(compile GLOBAL PROPERTY EVGPU_COMPILE)
    _evgpu_project_options(options)
    set(folders "$<TARGET_PROPERTY:${target},INCLUDE_DIRECTORIES>")
    set(macros "$<TARGET_PROPERTY:${target},COMPILE_DEFINITIONS>")

    foreach(source IN LISTS given_UNPARSED_ARGUMENTS)
        get_filename_component(path "${source}" ABSOLUTE)
        get_filename_component(name "${source}" NAME_WLE)
        string(MD5 key "${target} ${path} ${given_OPTIONS}")
        string(SUBSTRING ${key} 0 8 key)
        set(stem "${CMAKE_CURRENT_BINARY_DIR}/${name}.${key}")
        add_custom_command(OUTPUT "${stem}.o" DEPENDS "${path}" "${compile}" DEPFILE "${stem}.d"
            COMMAND "${compile}" ${options}
                "$<$<NOT:$<STREQUAL:${folders},>>:-I$<JOIN:${folders},;-I>>"
                "$<$<NOT:$<STREQUAL:${macros},>>:-D$<JOIN:${macros},;-D>>"
                ${given_OPTIONS} -MD -o "${stem}.o" "${path}"
            COMMENT "Compiling the kernels of ${source}" COMMAND_EXPAND_LISTS VERBATIM)
        target_sources(${target} PRIVATE "${stem}.o")
    endforeach()
endfunction()

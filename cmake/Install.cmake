# Install rules and the CPack archive. What they write may be moved anywhere afterwards.

include(GNUInstallDirs)
include(CMakePackageConfigHelpers)

install(TARGETS omniattn_shared omniattn_static EXPORT omniattn
  RUNTIME COMPONENT omniattn_runtime
  LIBRARY COMPONENT omniattn_runtime NAMELINK_COMPONENT omniattn_development
  ARCHIVE COMPONENT omniattn_development
  INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(FILES ${omniattn_headers}
  DESTINATION ${CMAKE_INSTALL_INCLUDEDIR}/omniattn COMPONENT omniattn_development)
if(OMNIATTN_CLI)
  install(TARGETS omniattn_cli RUNTIME COMPONENT omniattn_command)
endif()

function(omniattn_install_cmake_package)
  set(folder ${CMAKE_INSTALL_LIBDIR}/cmake/omniattn)
  set(config ${PROJECT_BINARY_DIR}/package/omniattn-config)
  install(EXPORT omniattn NAMESPACE omniattn:: FILE omniattn-targets.cmake
    DESTINATION ${folder} COMPONENT omniattn_development)
  configure_package_config_file(cmake/omniattn-config.cmake.in ${config}.cmake
    INSTALL_DESTINATION ${folder} NO_SET_AND_CHECK_MACRO)
  write_basic_package_version_file(${config}-version.cmake
    VERSION ${omniattn_version} COMPATIBILITY SameMajorVersion)
  install(FILES ${config}.cmake ${config}-version.cmake
    DESTINATION ${folder} COMPONENT omniattn_development)
endfunction()

function(omniattn_install_pkg_config)
  set(folder ${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig)
  cmake_path(RELATIVE_PATH CMAKE_INSTALL_PREFIX BASE_DIRECTORY ${folder} OUTPUT_VARIABLE to_prefix)
  foreach(kind LIBDIR INCLUDEDIR)
    set(pc_${kind} "\${prefix}")
    cmake_path(APPEND pc_${kind} ${CMAKE_INSTALL_${kind}}) # an absolute one replaces the prefix
  endforeach()
  set(private_libraries "")
  if(NOT WIN32)
    list(TRANSFORM CMAKE_DL_LIBS PREPEND -l OUTPUT_VARIABLE private_libraries)
    string(JOIN " " private_libraries -pthread ${private_libraries} -lm)
  endif()
  configure_file(cmake/omniattn.pc.in package/omniattn.pc @ONLY)
  install(FILES ${PROJECT_BINARY_DIR}/package/omniattn.pc
    DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig COMPONENT omniattn_development)
endfunction()

# glslang and what it needs from its own folder, placed where oa_library_open_shipped looks.
function(omniattn_install_glslang)
  get_target_property(library omniattn_objects OMNIATTN_GLSLANG_FILE)
  if(NOT library)
    message(FATAL_ERROR "OMNIATTN_INSTALL_GLSLANG is on, but this build found no shared glslang")
  endif()
  set(destination lib/omniattn)
  if(WIN32)
    set(destination ${CMAKE_INSTALL_BINDIR})
  endif()
  configure_file(cmake/InstallGlslang.cmake.in package/InstallGlslang.cmake @ONLY)
  install(SCRIPT ${PROJECT_BINARY_DIR}/package/InstallGlslang.cmake COMPONENT omniattn_runtime)
endfunction()

omniattn_install_cmake_package()
omniattn_install_pkg_config()
if(OMNIATTN_INSTALL_GLSLANG)
  omniattn_install_glslang()
endif()

if(PROJECT_IS_TOP_LEVEL)
  set(CPACK_GENERATOR TGZ)
  if(WIN32)
    set(CPACK_GENERATOR ZIP)
  endif()
  string(TOLOWER omniattn-${omniattn_version}-${CMAKE_SYSTEM_NAME}-${CMAKE_SYSTEM_PROCESSOR}
    CPACK_PACKAGE_FILE_NAME)
  set(CPACK_STRIP_FILES ON)
  set(CPACK_SOURCE_GENERATOR "") # git archive makes that one
  include(CPack)
endif()

# With CMAKE_UNITY_BUILD, the files of a folder are compiled in groups, which saves instantiating
# and optimising the same templates for each. CMake leaves out the files with flags of their own.
include_guard()

option(TAILRACE_GROUP_HOT_FILES "Group the files with per-record loops too" OFF)

# Sources that are compiled alone, so that what is inlined in them does not depend on their
# neighbours.
set(hot_files
  "codec/(json|avro|protobuf|column)_(reader|writer)"
  "codec/(json_(column|number|scalars|tokens)|avro_scanner|protobuf_wire|arrow_joiner)"
  "kafka/(consumer|producer)"
  "lake/(change_set|chunk_encoder|key_index|levels|ranks|table_index)"
  "ops/(accumulator|grouping|pane_aggregator|row_store|stream_join|take)"
  "record/(key_table|keys)")
list(JOIN hot_files "|" hot_files)

# Small enough to keep every core busy until the end, and to need about 1 GB each.
set(group_bytes 100000)

function(group_by_folder target)
  if(NOT CMAKE_UNITY_BUILD)
    return()
  endif()
  # Relative includes let clones share ccache's entries.
  set_target_properties(${target} PROPERTIES UNITY_BUILD_MODE GROUP UNITY_BUILD_RELOCATABLE ON)
  # GCC takes an included source for a header, in which a private type would be a mistake.
  target_compile_options(${target} PRIVATE $<$<CXX_COMPILER_ID:GNU>:-Wno-subobject-linkage>)

  get_target_property(sources ${target} SOURCES)
  if(NOT TAILRACE_GROUP_HOT_FILES)
    list(FILTER sources EXCLUDE REGEX "/src/(${hot_files})\\.cc$")
  endif()
  foreach(source IN LISTS sources)
    cmake_path(ABSOLUTE_PATH source)
    cmake_path(GET source PARENT_PATH folder)
    cmake_path(RELATIVE_PATH folder BASE_DIRECTORY ${PROJECT_SOURCE_DIR})
    string(MAKE_C_IDENTIFIER ${folder} folder)
    file(SIZE ${source} bytes)
    math(EXPR group "(0${${folder}_bytes} + ${bytes} / 2) / ${group_bytes}")
    math(EXPR ${folder}_bytes "0${${folder}_bytes} + ${bytes}")
    set_source_files_properties(${source} PROPERTIES UNITY_GROUP ${folder}_${group})
  endforeach()
endfunction()

add_library(symm_abi INTERFACE)
symm_expose_folder(symm_abi INTERFACE abi)
symm_publish_folder(symm_abi INTERFACE abi)

set(generated ${CMAKE_CURRENT_BINARY_DIR}/generated)
set(stem ${generated}/symm/v1)
file(MAKE_DIRECTORY ${generated})
foreach(name channel exports listings messages recovery)
  list(APPEND protos symm/v1/${name}.proto)
  list(APPEND sources ${stem}/${name}.pb.cc)
  list(APPEND headers ${stem}/${name}.pb.h)
endforeach()
add_custom_command(
  OUTPUT ${sources} ${headers} ${stem}/cluster.pb.cc ${stem}/cluster.pb.h
         ${stem}/daemon.pb.cc ${stem}/daemon.pb.h ${stem}/daemon.grpc.pb.cc ${stem}/daemon.grpc.pb.h
  COMMAND protobuf::protoc --cpp_out=${generated} ${protos} symm/v1/cluster.proto symm/v1/daemon.proto
  COMMAND protobuf::protoc --plugin=protoc-gen-grpc=${SYMM_GRPC_PLUGIN} --grpc_out=${generated}
          symm/v1/daemon.proto
  DEPENDS ${protos} symm/v1/cluster.proto symm/v1/daemon.proto
  WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR}
  VERBATIM)

# The messages are apart from the service so that the daemon's core links no gRPC.
add_library(symm_messages STATIC ${sources})
target_include_directories(symm_messages SYSTEM PUBLIC ${generated})
target_link_libraries(symm_messages PUBLIC protobuf::libprotobuf)

add_library(symm_cluster_messages STATIC ${stem}/cluster.pb.cc)
target_link_libraries(symm_cluster_messages PUBLIC symm_messages)

add_library(symm_service STATIC ${stem}/daemon.pb.cc ${stem}/daemon.grpc.pb.cc)
target_link_libraries(symm_service PUBLIC symm_messages PkgConfig::GRPC)
symm_optimise_lightly(symm_cluster_messages symm_messages symm_service)

symm_library(symm_proto SOURCES rules.cc USES symm_abi symm_messages symm_platform)

# Groups across nodes: the client of etcd, and what passes through it.

set(generated ${CMAKE_CURRENT_BINARY_DIR}/generated)
file(MAKE_DIRECTORY ${generated})
add_custom_command(
  OUTPUT ${generated}/etcd.pb.cc ${generated}/etcd.pb.h
         ${generated}/etcd.grpc.pb.cc ${generated}/etcd.grpc.pb.h
  COMMAND protobuf::protoc --plugin=protoc-gen-grpc=${SYMM_GRPC_PLUGIN} --cpp_out=${generated}
          --grpc_out=${generated} etcd.proto
  DEPENDS cluster/etcd/etcd.proto
  WORKING_DIRECTORY ${CMAKE_CURRENT_LIST_DIR}/etcd
  VERBATIM)
add_library(symm_etcd_api STATIC ${generated}/etcd.pb.cc ${generated}/etcd.grpc.pb.cc)
target_include_directories(symm_etcd_api SYSTEM PUBLIC ${generated})
target_link_libraries(symm_etcd_api PUBLIC protobuf::libprotobuf PkgConfig::GRPC)

# The part that does no input or output, so that tests can run many nodes in one process.
symm_library(symm_daemon_topic
  SOURCES cluster/etcd/hints.cc cluster/topics/group_exchange.cc cluster/topics/join_exchange.cc
          cluster/topics/sealing.cc cluster/topics/topic_keys.cc
  FOLDERS cluster
  USES symm_daemon_core OpenSSL::Crypto)

symm_library(symm_daemon_cluster
  SOURCES cluster/cluster.cc cluster/options.cc cluster/etcd/certificates.cc cluster/etcd/etcd.cc
          cluster/etcd/key_writer.cc cluster/etcd/lease.cc cluster/etcd/mirror.cc
          cluster/etcd/node_list.cc
  FOLDERS cluster
  USES symm_daemon_channel symm_daemon_topic symm_etcd_api)

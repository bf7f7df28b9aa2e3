cmake_minimum_required(VERSION 3.29)
project(TailraceExamples LANGUAGES CXX)

find_package(Tailrace 0.1 REQUIRED)

add_library(orders STATIC orders.cc)
target_link_libraries(orders PUBLIC Tailrace::tailrace)

add_executable(large_orders large_orders.cc)
target_link_libraries(large_orders PRIVATE orders)

find_package(GTest REQUIRED)
add_executable(orders_test orders_test.cc)
target_link_libraries(orders_test PRIVATE orders GTest::gtest_main)

add_executable(readings readings.cc)
target_link_libraries(readings PRIVATE Tailrace::tailrace)

add_executable(payments_test payments_test.cc)
target_link_libraries(payments_test PRIVATE Tailrace::tailrace GTest::gtest_main)

npuscope_test(vision SOURCES decode_test.cpp frames_test.cpp preprocess_test.cpp tensor_files_test.cpp
              LINK npuscope::vision OpenCV::imgcodecs OpenCV::videoio)

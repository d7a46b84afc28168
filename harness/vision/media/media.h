#pragma once

#include <cstdint>
#include <string>
#include <vector>

// Every call into OpenCV's imgcodecs, videoio and highgui goes through these tables. Debian's
// builds of those three load over 200 libraries, so on Linux the program fetches each from a module
// of its own when it is first asked for: see on_demand.cpp. That can throw an InputError.

namespace cv {
class Mat;
class VideoCapture;
}  // namespace cv

namespace npuscope {

struct PictureCalls {
  cv::Mat (*decode)(const cv::Mat& bytes, int flags);
  bool (*encode)(const char* extension, const cv::Mat& pixels, std::vector<std::uint8_t>& bytes,
                 const std::vector<int>& options);
};

struct VideoCalls {
  /// Null if the file cannot be read as a video. The caller must close it.
  cv::VideoCapture* (*open)(const std::string& absolute_path);
  void (*close)(cv::VideoCapture* video);
  double (*frame_count)(const cv::VideoCapture& video);
  bool (*read)(cv::VideoCapture& video, cv::Mat& pixels);
};

struct WindowCalls {
  void (*open)(const char* title);
  void (*show)(const char* title, const cv::Mat& pixels);
  void (*wait_for_key)(int most_ms);
  void (*close_all)();
};

extern "C" {
const PictureCalls* npuscope_picture_calls();
const VideoCalls* npuscope_video_calls();
const WindowCalls* npuscope_window_calls();
}

}  // namespace npuscope

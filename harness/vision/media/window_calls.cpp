#include <opencv2/highgui.hpp>

#include "harness/vision/media/media.h"

namespace npuscope {

const WindowCalls* npuscope_window_calls() {
  static constexpr WindowCalls calls{
      .open =
          [](const char* title) {
            cv::namedWindow(title, cv::WINDOW_AUTOSIZE | cv::WINDOW_GUI_NORMAL);
          },
      .show = [](const char* title, const cv::Mat& pixels) { cv::imshow(title, pixels); },
      .wait_for_key = [](int most_ms) { cv::waitKey(most_ms); },
      .close_all = cv::destroyAllWindows};
  return &calls;
}

}  // namespace npuscope

#include <opencv2/imgcodecs.hpp>

#include "harness/vision/media/media.h"

namespace npuscope {

const PictureCalls* npuscope_picture_calls() {
  static constexpr PictureCalls calls{
      .decode = [](const cv::Mat& bytes, int flags) { return cv::imdecode(bytes, flags); },
      .encode =
          [](const char* extension, const cv::Mat& pixels, std::vector<std::uint8_t>& bytes,
             const std::vector<int>& options) {
            return cv::imencode(extension, pixels, bytes, options);
          }};
  return &calls;
}

}  // namespace npuscope

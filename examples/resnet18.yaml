# The three actions for a pretrained ResNet-18. Paths are relative to where you run the commands.
#
#   python examples/resnet18.py build/resnet18.onnx
#   camshaft gen_trt_engine -e examples/resnet18.yaml
#   camshaft evaluate -e examples/resnet18.yaml dataset.root_dir=IMAGENET
#   camshaft inference -e examples/resnet18.yaml dataset.root_dir=IMAGENET
#
# IMAGENET holds val/CLASS/IMAGE, and classes.txt with the 1,000 class folder names in order.
model_name: classification_pyt
results_dir: build/results

gen_trt_engine:
  onnx_file: build/resnet18.onnx
  trt_engine: ${results_dir}/resnet18.engine
  tensorrt:
    data_type: fp16
    min_batch_size: 1
    opt_batch_size: 32
    max_batch_size: 32

# The engine stores this, so a spec for evaluate or inference alone can leave it out.
preprocess:
  resize: shorter_side
  size: 256
  interpolation: bicubic
  crop: 224
  scale: 1/255
  mean: [0.485, 0.456, 0.406]
  std: [0.229, 0.224, 0.225]

dataset:
  root_dir: ???
  test_dataset:
    images_dir: ${dataset.root_dir}/val

evaluate:
  trt_engine: ${gen_trt_engine.trt_engine}

inference:
  trt_engine: ${gen_trt_engine.trt_engine}

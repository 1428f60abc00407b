"""The Gradio app. `python app.py` takes the options of `omni-demo serve`; see docs/serving.md."""

import sys

import omni_demo

demo = omni_demo.create_demo(sys.argv[1:] if __name__ == "__main__" else [])

if __name__ == "__main__":
    demo.launch()

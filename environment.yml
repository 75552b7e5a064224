# conda env create -f environment.yml && conda activate mca-mpi
name: mca-mpi
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python>=3.11
  - charset-normalizer>=3.4
  - h5py>=3.11
  - imagecodecs
  - jinja2>=3.1
  - joblib>=1.3
  - matplotlib-base>=3.8
  - mpi4py>=4.1
  - mpich
  - numba>=0.68
  - numpy>=2.0
  - openpyxl>=3.1
  - pandas>=2.2
  - pillow>=10.3
  - psutil>=5.9
  - scikit-image>=0.24
  - scikit-learn>=1.6
  - scipy>=1.15
  - threadpoolctl>=3.2
  - tifffile>=2024.1
  - tqdm>=4.66
  - pip
  - pip:
      - .

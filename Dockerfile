FROM python:3.11-slim
COPY . /src
RUN pip install --no-cache-dir -c /src/constraints.txt /src
ENV JITSERVE_HOST=0.0.0.0
EXPOSE 8000
ENTRYPOINT ["jitserve"]
CMD ["serve"]

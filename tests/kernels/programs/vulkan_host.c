// Dispatches each FILE.spv over one buffer. ENTRY names the entry point, and WORK_GROUPS how many groups run.
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <vulkan/vulkan.h>

#define INFO(type, name, ...) (&(type){.sType = VK_STRUCTURE_TYPE_##name, __VA_ARGS__})

static VkDevice device;

static VkDevice open_lavapipe(void) {
  VkInstance instance;
  VkApplicationInfo *version = INFO(VkApplicationInfo, APPLICATION_INFO, .apiVersion = VK_API_VERSION_1_2);
  vkCreateInstance(INFO(VkInstanceCreateInfo, INSTANCE_CREATE_INFO, .pApplicationInfo = version), 0, &instance);
  VkPhysicalDevice physical;
  vkEnumeratePhysicalDevices(instance, &(uint32_t){1}, &physical);
  VkDeviceQueueCreateInfo *queue =
      INFO(VkDeviceQueueCreateInfo, DEVICE_QUEUE_CREATE_INFO, .queueCount = 1, .pQueuePriorities = &(float){1});
  VkDevice opened;
  vkCreateDevice(physical, INFO(VkDeviceCreateInfo, DEVICE_CREATE_INFO, .queueCreateInfoCount = 1, .pQueueCreateInfos = queue), 0, &opened);
  return opened;
}

static VkPipeline load(const char *path, VkPipelineLayout layout) {
  static uint32_t code[4096];
  size_t size = fread(code, 1, sizeof code, fopen(path, "rb"));
  VkShaderModule module;
  vkCreateShaderModule(device, INFO(VkShaderModuleCreateInfo, SHADER_MODULE_CREATE_INFO, .codeSize = size, .pCode = code), 0, &module);
  VkPipelineShaderStageCreateInfo *stage = INFO(VkPipelineShaderStageCreateInfo, PIPELINE_SHADER_STAGE_CREATE_INFO,
      .stage = VK_SHADER_STAGE_COMPUTE_BIT, .module = module, .pName = getenv("ENTRY") ?: "main");
  VkPipeline pipeline;
  vkCreateComputePipelines(device, 0, 1, INFO(VkComputePipelineCreateInfo, COMPUTE_PIPELINE_CREATE_INFO, .stage = *stage, .layout = layout), 0, &pipeline);
  if (getenv("DESTROY")) vkDestroyShaderModule(device, module, 0);
  return pipeline;
}

int main(int count, char **files) {
  device = open_lavapipe();
  VkBuffer buffer;
  VkDeviceMemory memory;
  void *data;
  vkCreateBuffer(device, INFO(VkBufferCreateInfo, BUFFER_CREATE_INFO, .size = 1 << 20, .usage = VK_BUFFER_USAGE_STORAGE_BUFFER_BIT), 0, &buffer);
  vkAllocateMemory(device, INFO(VkMemoryAllocateInfo, MEMORY_ALLOCATE_INFO, .allocationSize = 1 << 20), 0, &memory);
  vkBindBufferMemory(device, buffer, memory, 0);
  vkMapMemory(device, memory, 0, 1 << 20, 0, &data);
  memset(data, 0, 1 << 20);

  VkDescriptorType storage = VK_DESCRIPTOR_TYPE_STORAGE_BUFFER;
  VkDescriptorSetLayout bindings;
  VkPipelineLayout layout;
  VkDescriptorPool pool;
  VkDescriptorSet set;
  vkCreateDescriptorSetLayout(device, INFO(VkDescriptorSetLayoutCreateInfo, DESCRIPTOR_SET_LAYOUT_CREATE_INFO, .bindingCount = 1,
      .pBindings = &(VkDescriptorSetLayoutBinding){0, storage, 1, VK_SHADER_STAGE_COMPUTE_BIT}), 0, &bindings);
  vkCreatePipelineLayout(device, INFO(VkPipelineLayoutCreateInfo, PIPELINE_LAYOUT_CREATE_INFO, .setLayoutCount = 1, .pSetLayouts = &bindings), 0, &layout);
  vkCreateDescriptorPool(device, INFO(VkDescriptorPoolCreateInfo, DESCRIPTOR_POOL_CREATE_INFO, .maxSets = 1, .poolSizeCount = 1,
      .pPoolSizes = &(VkDescriptorPoolSize){storage, 1}), 0, &pool);
  vkAllocateDescriptorSets(device, INFO(VkDescriptorSetAllocateInfo, DESCRIPTOR_SET_ALLOCATE_INFO, .descriptorPool = pool,
      .descriptorSetCount = 1, .pSetLayouts = &bindings), &set);
  vkUpdateDescriptorSets(device, 1, INFO(VkWriteDescriptorSet, WRITE_DESCRIPTOR_SET, .dstSet = set, .descriptorCount = 1,
      .descriptorType = storage, .pBufferInfo = &(VkDescriptorBufferInfo){buffer, 0, VK_WHOLE_SIZE}), 0, 0);

  VkCommandPool commands_pool;
  VkCommandBuffer commands;
  vkCreateCommandPool(device, INFO(VkCommandPoolCreateInfo, COMMAND_POOL_CREATE_INFO), 0, &commands_pool);
  vkAllocateCommandBuffers(device, INFO(VkCommandBufferAllocateInfo, COMMAND_BUFFER_ALLOCATE_INFO, .commandPool = commands_pool,
      .commandBufferCount = 1), &commands);
  vkBeginCommandBuffer(commands, INFO(VkCommandBufferBeginInfo, COMMAND_BUFFER_BEGIN_INFO));
  vkCmdBindDescriptorSets(commands, VK_PIPELINE_BIND_POINT_COMPUTE, layout, 0, 1, &set, 0, 0);
  for (int index = 1; index < count; index++) {
    if (!strcmp(files[index], "--free-early")) {
      vkFreeMemory(device, memory, 0);
      continue;
    }
    vkCmdBindPipeline(commands, VK_PIPELINE_BIND_POINT_COMPUTE, load(files[index], layout));
    vkCmdDispatch(commands, atoi(getenv("WORK_GROUPS") ?: "1"), 1, 1);
  }
  vkEndCommandBuffer(commands);

  VkQueue queue;
  vkGetDeviceQueue(device, 0, 0, &queue);
  vkQueueSubmit(queue, 1, INFO(VkSubmitInfo, SUBMIT_INFO, .commandBufferCount = 1, .pCommandBuffers = &commands), 0);
  return vkQueueWaitIdle(queue);
}
